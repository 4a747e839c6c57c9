// Words that the server's messages have as values.

export default {
  'word.agent': '智能体',
  'word.peer': '调用方',
  'word.remote': '远端',
  'word.provider': '模型提供方',
  'word.repository': '代码仓库',
  'word.service': '服务',
  'word.MCP server': 'MCP 服务器',
  'word.mcp-server': 'MCP 服务器',
  'word.price': '价格',
  'word.file': '文件',
  'word.folder': '文件夹',
  'word.path': '文件或文件夹',
  'word.number': '数字',
  'word.whole number': '整数',
  'word.Permission denied': '没有权限',
  'word.No such file or directory': '没有这个文件或文件夹',
  'word.Is a directory': '这是文件夹',
  'word.No space left on device': '磁盘空间不足',
  'word.Read-only file system': '文件系统只读',
}
