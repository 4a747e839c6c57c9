// Navigation, sign-in and the connection to the server.

export default {
  'nav.activity': ['Activity', '活动'],
  'nav.connections': ['Connections', '连接'],
  'nav.language': ['Language', '语言'],
  'nav.menu': ['Menu', '菜单'],
  'nav.server': ['Server', '服务器'],
  'nav.skip': ['Skip to the content', '跳到主要内容'],
  'nav.theme': ['Theme', '主题'],

  'theme.system': ['Follow the system', '跟随系统'],
  'theme.light': ['Light', '浅色'],
  'theme.dark': ['Dark', '深色'],

  'signIn.title': ['Sign in from your terminal', '请从终端登录'],
  'signIn.how': [
    'Run this on the server. It opens the panel, already signed in.',
    '在服务器上运行下面的命令，它会打开已登录的面板。',
  ],
  'signIn.out': ['Sign out', '退出登录'],
  'signIn.spent': [
    'That link has been used or has expired. Each works once, for two minutes.',
    '该链接已被使用或已过期。每个链接只能使用一次，两分钟内有效。',
  ],

  'connection.live': ['Live', '实时更新'],
  'connection.lost': ['Reconnecting', '正在重连'],
  'connection.lostTitle': ['The server is not answering', '服务器没有响应'],
  'connection.lostText': [
    'This is what it last reported. The page will catch up when the server is back.',
    '当前显示的是最后一次收到的数据。服务器恢复后，页面会自动更新。',
  ],
  'connection.failed': [
    'The server did not answer. Check that dsh-a2a serve is running.',
    '服务器没有响应。请检查 dsh-a2a serve 是否在运行。',
  ],
}
