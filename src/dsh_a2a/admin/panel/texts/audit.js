// The audit trail.

export default {
  'audit.title': ['Audit trail', '审计记录'],
  'audit.note': ['Requests that were refused, and what operators did.', '被拒绝的请求，以及管理员的操作。'],
  'audit.empty': ['Nothing recorded yet', '还没有记录'],
  'audit.emptyHint': ['Refusals and changes will appear here.', '被拒绝的请求和各项更改会显示在这里。'],
  'audit.refusals': ['Refusals', '被拒绝的请求'],
  'audit.time': ['Time', '时间'],
  'audit.actor': ['Who', '发起方'],
  'audit.action': ['Action', '操作'],
}
