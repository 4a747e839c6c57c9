// Agents and their cards.

export default {
  'agents.title': ['Agents', '智能体'],
  'agents.note': [
    'What this server publishes. Each has a card and an endpoint.',
    '本服务器发布的智能体，各有自己的卡片和端点。',
  ],
  'agents.new': ['New agent', '新建智能体'],
  'agents.create': ['Create', '创建'],
  'agents.created': ['Created {name}.', '已创建 {name}。'],
  'agents.empty': ['No agents yet', '还没有智能体'],
  'agents.emptyHint': [
    'Create one, try it in its console, then give a peer its card.',
    '新建一个，在控制台里试用，再把它的卡片交给调用方。',
  ],
  'agents.noDescription': ['No description.', '暂无描述。'],
  'agents.peerCount': ['{count} {count|peer|peers}', '{count} 个调用方'],
  'agents.taskCount': ['{count} {count|task|tasks}', '{count} 个任务'],
  'agents.stopped': ['Takes no task', '不接受任务'],
  'agents.anonymous': ['Open to anyone', '允许匿名'],
  'agents.everyPeer': ['Every peer', '所有调用方'],
  'agents.noPeersYet': ['There are no peers yet.', '还没有调用方。'],
  'agents.noRemotesYet': ['There are no remotes yet.', '还没有远端。'],
  'agents.derived': ['Skills from this preset', '从该预设派生的技能'],
  'agents.noSkills': [
    'It has none of its own, so the card will list the general skill chat.',
    '该预设没有自带技能，卡片将列出通用技能 chat。',
  ],
  'agents.skillsAfterSave': [
    'The skill folders or patches have changed. Save to see their skills.',
    '技能目录或补丁已更改，保存后才能看到对应的技能。',
  ],
  'agents.addresses': ['Addresses', '地址'],
  'agents.cardUrl': ['Card URL', '卡片 URL'],
  'agents.endpoint': ['Endpoint', '端点'],
  'agents.card': ['Card', '卡片'],
  'agents.setup': ['Setup', '配置'],
  'agents.approvals': ['Approvals', '审批'],
  'agents.budget': ['Budget', '预算'],
  'agents.perDay': ['{count} tokens per peer per day', '每个调用方每天 {count} token'],
  'agents.deleteText': [
    'Peers can no longer call it, and its settings are gone. Its unfinished tasks are cancelled. Its history and workspaces are kept.',
    '调用方将无法再调用它，其设置也会删除。未完成的任务会被取消，历史和工作区会保留。',
  ],

  'card.abilities': ['Offers', '能力'],
  'card.bindings': ['Bindings', '协议绑定'],
  'card.documentation': ['Documentation', '文档'],
  'card.push': ['Push notifications', '推送通知'],
  'card.signed': ['Signature', '带签名'],
  'card.skills': ['Skills', '技能'],
  'card.streaming': ['Streaming', '流式输出'],
}
