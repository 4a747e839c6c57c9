// Getting started, and the snippet for a peer's team.

export default {
  'guide.title': ['Get started', '开始使用'],
  'guide.inviteTitle': ['No agent has had a task yet', '还没有智能体收到过任务'],
  'guide.note': [
    'Choose a model, publish an agent, and give another team what it needs to call it.',
    '选择模型，发布智能体，再把调用所需的内容交给另一个团队。',
  ],
  'guide.model': ['Choose a model', '选择模型'],
  'guide.model.note': [
    'DeepSeek is built in. For any other service, or a server of your own, add a provider. Test makes one small call.',
    '已内置 DeepSeek。要使用其他服务或自己的服务器，请添加提供方。“测试”会发起一次小型调用。',
  ],
  'guide.keyKept': ['A key is set. Leave this empty to keep it.', '已设置密钥，留空则保持不变。'],
  'guide.saveAndTest': ['Save the key and test', '保存密钥并测试'],
  'guide.agent': ['Publish an agent', '发布智能体'],
  'guide.agent.note': [
    'An agent is what other teams call. It runs on the model above, with the instructions that you give it.',
    '智能体是其他团队调用的对象。它使用上面的模型，按你给出的指令工作。',
  ],
  'guide.peer': ['Let a team in', '允许一个团队调用'],
  'guide.peer.note': [
    'Each team is a peer, with a token and a workspace of its own.',
    '每个团队是一个调用方，有自己的令牌和工作区。',
  ],
  'guide.snippet': ['Send them a snippet', '把示例代码发给对方'],
  'guide.snippet.note': [
    'Choose the framework that the team uses. Each snippet is a whole program.',
    '请选择对方团队使用的框架。每段示例都是完整的程序。',
  ],
  'guide.change': ['Change', '更改'],
  'guide.next': ['Continue', '继续'],
  'guide.nextAnyway': ['Continue anyway', '仍然继续'],
  'guide.use': ['Use {name}', '使用 {name}'],
  'guide.giveModel': ['Give this model to {name}', '让 {name} 使用这个模型'],
  'guide.waiting': ['Waiting for the first call from {name}.', '正在等待 {name} 的第一次调用。'],
  'guide.called': ['{name} has called: ', '{name} 已调用：'],
  'guide.console': ['Try it yourself', '自己试一试'],

  'snippet.title': ['Snippet', '示例代码'],
  'snippet.titleFor': ['Snippet for {name}', '给 {name} 的示例代码'],
  'snippet.framework': ['Framework', '框架'],
  'snippet.token': [
    'It reads the token from A2A_TOKEN. Send the token separately, by a private channel.',
    '它从 A2A_TOKEN 读取令牌。请通过私密渠道另行发送令牌。',
  ],
  'snippet.local': [
    'This URL works only on this machine. For a team elsewhere, first set the listening address and the public URL.',
    '这个地址只能在本机使用。若对方在别处，请先设置监听地址和公开 URL。',
  ],
  'snippet.needs03': [
    '{title} speaks A2A 0.3, which this server is set to refuse.',
    '{title} 使用 A2A 0.3，而本服务器已设为拒绝该版本。',
  ],
  'snippet.privateCard': [
    "This agent's card is private. A framework that fetches cards without its token will be refused.",
    '这个智能体的卡片不公开。获取卡片时不带令牌的框架会被拒绝。',
  ],
}
