// Why the admin API refuses a request.

export default {
  'admin.internal': '内部错误。详情见服务器日志。',
  'admin.noRoute': '没有这个路由。请参阅 docs/reference/admin-api.md。',
}
