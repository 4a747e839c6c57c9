// Repositories, services and MCP servers.

export default {
  'entry.name': ['Name', '名称'],
  'entry.token': ['Token or password', '令牌或密码'],
  'entry.agents': ['Agents that may use it', '允许使用它的智能体'],
  'entries.access': ['Access', '权限'],
  'entries.readOnly': ['Read only', '只读'],
  'entries.credential': ['Credential', '凭据'],
  'entries.addAndTest': ['Add and test', '添加并测试'],
  'entries.testing': ['Testing', '测试中'],
  'entries.works': ['It works', '可以使用'],
  'entries.fails': ['It does not work', '无法使用'],
  'entries.deleteUsed': [
    'These agents lose it: {agents}. Its stored token is deleted too, unless something else uses that.',
    '以下智能体将不能再使用它：{agents}。为它保存的令牌若无其他用途，也会一并删除。',
  ],
  'entries.deleteUnused': [
    'No agent uses it. Its stored token is deleted too, unless something else uses that.',
    '没有智能体在使用它。为它保存的令牌若无其他用途，也会一并删除。',
  ],

  'repositories.title': ['Repositories', '代码仓库'],
  'repositories.note': [
    'Each conversation gets its own checkout, and returns its changes as a patch.',
    '每个会话都有自己的检出，所做的修改以补丁形式返回。',
  ],
  'repositories.add': ['Add repository', '添加代码仓库'],
  'repositories.empty': ['No repositories yet', '还没有代码仓库'],
  'repositories.emptyHint': [
    'The server fetches a repository with your token, which the agent never sees.',
    '服务器用你的令牌拉取仓库，智能体看不到该令牌。',
  ],
  'repositories.nameHint': ["It is also the checkout's folder.", '它也是检出目录的名称。'],
  'repositories.ref': ['Begins from', '起点'],
  'repositories.defaultBranch': ['The default branch', '默认分支'],
  'repositories.setup': ['Set-up', '初始化'],
  'repositories.pushes': ['May push a branch', '可推送分支'],

  'services.title': ['Services', '服务'],
  'services.note': [
    'HTTP services that a jail reaches through the server, which adds the credential.',
    '沙箱经由服务器访问的 HTTP 服务，凭据由服务器添加。',
  ],
  'services.add': ['Add service', '添加服务'],
  'services.empty': ['No services yet', '还没有服务'],
  'services.emptyHint': [
    'Add a package mirror or an internal API that needs a token.',
    '可以添加软件包镜像，或需要令牌的内部 API。',
  ],
  'services.nameHint': ['A jail reaches it as http://NAME.a2a/.', '沙箱通过 http://名称.a2a/ 访问它。'],
  'services.inJail': ['In a jail', '沙箱内地址'],
  'services.writes': ['Read and write', '读写'],

  'mcpServers.title': ['MCP servers', 'MCP 服务器'],
  'mcpServers.note': [
    'Tools that the server runs or calls for an agent, outside its jail.',
    '由服务器在沙箱之外替智能体运行或调用的工具。',
  ],
  'mcpServers.add': ['Add MCP server', '添加 MCP 服务器'],
  'mcpServers.empty': ['No MCP servers yet', '还没有 MCP 服务器'],
  'mcpServers.emptyHint': ['Give the URL of one, or the command that starts it.', '填写它的 URL，或启动它的命令。'],
  'mcpServers.nameHint': ['Its tools are named mcp__NAME__TOOL.', '它的工具名为 mcp__名称__工具。'],
  'mcpServers.allTools': ['All that it offers', '它提供的全部工具'],
}
