// A config and credentials that are mounted as files.

export default {
  'mounted.config':
    '此处的配置是只读的，因此未做任何更改。请在 {path} 的来源处（例如它的 ConfigMap）修改。文件一变，运行中的服务器就会应用。',
  'mounted.credential':
    '此处的凭据 {name} 是只读的，因此未做任何更改。请在 {path} 的来源处（例如它的 Secret）设置新值。文件一变，运行中的服务器就会使用。',
  'mounted.misnamed': '{path} 已被忽略。请以凭据的名称为它命名，只用字母、数字和 _。',
  'mounted.unlisted': '无法列出 {path}：{cause}。',
}
