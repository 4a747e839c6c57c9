// Peers and their tokens.

export default {
  'peers.title': ['Peers', '调用方'],
  'peers.note': [
    'The teams and systems that may call your agents. Each sees only its own work.',
    '可以调用智能体的团队和系统。每个调用方只能看到自己的任务。',
  ],
  'peers.add': ['Add peer', '添加调用方'],
  'peers.empty': ['No peers yet', '还没有调用方'],
  'peers.emptyHint': [
    'Add one to get a token that another team can call with.',
    '添加一个，即可获得供其他团队调用的令牌。',
  ],
  'peers.signIn': ['Signs in with', '认证方式'],
  'peers.token': ['Token', '令牌'],
  'peers.noToken': ['Token not set', '未设置令牌'],
  'peers.memory': ['Memory', '内存'],
  'peers.cpu': ['CPU', 'CPU'],
  'peers.disk': ['Disk', '磁盘'],
  'peers.lastSeen': ['Last seen', '最近访问'],
  'peers.nothingToChoose': ['No agent keeps a list of peers.', '没有按名单授权的智能体。'],
  'peers.openAgents': [
    'Open to every peer, this one included: {names}.',
    '以下智能体对所有调用方开放，包括它：{names}。',
  ],
  'peers.tokenTitle': ['Token for {name}', '{name} 的令牌'],
  'peers.tokenOnce': ['Copy it now. It is not shown again.', '请立即复制，之后不会再显示。'],
  'peers.reaches': [
    'Sent as a bearer token, it reaches these agents:',
    '将它作为 Bearer 令牌发送，即可调用以下智能体：',
  ],
  'peers.reachesNothing': [
    'It reaches no agent yet. Edit the peer to choose some.',
    '它目前不能调用任何智能体。请编辑该调用方进行授权。',
  ],
  'peers.disabledAgents': [
    'It cannot call these while they are disabled: {names}.',
    '以下智能体已停用，它目前无法调用：{names}。',
  ],
  'peers.whenEnabled': [
    'It can call no agent while it is disabled. These trust it: {names}.',
    '该调用方已停用，目前无法调用任何智能体。信任它的有：{names}。',
  ],
  'peers.rotate': ['Rotate token', '轮换令牌'],
  'peers.rotateTitle': ['Rotate the token of {name}?', '轮换 {name} 的令牌？'],
  'peers.rotateText': [
    'The present token stops working at once, and you get a new one to pass on. Its unfinished tasks carry on.',
    '现有令牌将立即失效，你会得到一个新令牌。其未完成的任务会继续运行。',
  ],
  'peers.revoke': ['Revoke', '吊销'],
  'peers.revokeTitle': ['Revoke {name}?', '吊销 {name}？'],
  'peers.revokeText': [
    'It loses access to every agent at once, and its unfinished tasks are cancelled. Its history and workspaces are kept.',
    '它将立即失去对所有智能体的访问权限。其未完成的任务会被取消，历史和工作区会保留。',
  ],
  'peers.revoked': ['Revoked {name}.', '已吊销 {name}。'],
}
