// Remote agents.

export default {
  'remotes.title': ['Remotes', '远端'],
  'remotes.note': [
    "Other people's agents that yours can call. Each skill becomes a tool.",
    '你的智能体可以调用的外部智能体。每个技能都会成为一个工具。',
  ],
  'remotes.add': ['Add remote', '添加远端'],
  'remotes.empty': ['No remotes yet', '还没有远端'],
  'remotes.emptyHint': [
    'Paste the URL of any A2A agent to see its card and connect it.',
    '粘贴任意 A2A 智能体的 URL，即可预览卡片并连接。',
  ],
  'remotes.preview': ['Preview the card', '预览卡片'],
  'remotes.connect': ['Connect', '连接'],
  'remotes.connectAnyway': ['Connect anyway', '仍然连接'],
  'remotes.added': ['Added {name}.', '已添加 {name}。'],
  'remotes.connected': ['Connected', '已连接'],
  'remotes.connecting': ['Connecting', '连接中'],
  'remotes.failing': ['Failing', '连接异常'],
  'remotes.warning': ['Warning', '警告'],
  'remotes.lastError': ['Last error', '最近的错误'],
  'remotes.tools': ['Tools', '工具'],
  'remotes.usedBy': ['Used by', '使用者'],
  'remotes.secret': ['OAuth secret', 'OAuth 密钥'],
  'remotes.refreshed': ['Card read', '卡片读取于'],
  'remotes.refresh': ['Refresh', '刷新'],
  'remotes.refreshDone': ['Read the card of {name} again.', '已重新读取 {name} 的卡片。'],
}
