// What the panel says so that a click does only what was read: in dialogs, in conflicts, and over a list that is held.

export default {
  'dialog.filled': [
    'What you typed is still here. To throw it away, press {button}.',
    '你填写的内容仍然保留。如要放弃，请点击“{button}”。',
  ],
  'dialog.once': [
    'This is shown only once. When you have copied it, press {button}.',
    '此内容只显示一次。复制之后，请点击“{button}”。',
  ],

  'stops.none': ['No unfinished task is affected.', '没有未完成的任务受到影响。'],
  'stops.unknown': ['The unfinished tasks cannot be listed just now.', '目前无法列出未完成的任务。'],
  'stops.some': ['This cancels {count} unfinished {count|task|tasks}', '此操作将取消 {count} 个未完成的任务'],
  'stops.whose': ['{peer} with {agent}', '{peer} 调用 {agent}'],
  'stops.more': ['And {count} more.', '另有 {count} 个。'],
  'stops.grown': [
    'More work has started since you opened this, so nothing was done. Read the list, and confirm again.',
    '打开此对话框后又有新任务开始，因此尚未执行任何操作。请查看列表后再次确认。',
  ],

  'agents.disableTitle': ['Disable {name}?', '停用 {name}？'],
  'agents.disableText': [
    'Its running tasks finish. Those that are queued are rejected when their turn comes.',
    '正在运行的任务会继续完成。排队中的任务轮到时将被拒绝。',
  ],
  'agents.withdrawTitle': ['Take {name} away from {peers}?', '取消 {peers} 对 {name} 的访问权限？'],
  'retention.title': ['Delete older records?', '删除较早的记录？'],
  'retention.tasks': [
    'Ended tasks older than {days} {days|day|days} will be deleted for good, with their conversations and files. Now that is {count} {count|task|tasks}. A task whose question has waited that long fails.',
    '早于 {days} 天的已结束任务将连同其对话和文件被永久删除。目前涉及 {count} 个任务。提问后等待回答超过该时长的任务将会失败。',
  ],
  'retention.audit': [
    'Entries of the audit trail older than {days} {days|day|days} will be deleted for good.',
    '早于 {days} 天的审计记录将被永久删除。',
  ],
  'retention.action': ['Save and delete', '保存并删除'],

  'conflict.title': ['{label} was also changed elsewhere', '“{label}”已在别处被修改'],
  'conflict.text': ['Saved there: {theirs}\nYours: {mine}', '别处保存的值：{theirs}\n你的值：{mine}'],
  'conflict.keep': ['Keep mine', '保留我的值'],
  'conflict.take': ['Use the saved value', '使用已保存的值'],
  'conflict.unresolved': ['Nothing was saved. Choose which value to keep.', '尚未保存。请先选择要保留的值。'],

  'list.paused': ['The list waits while the pointer is in it.', '指针停留在列表上时，列表暂停更新。'],
}
