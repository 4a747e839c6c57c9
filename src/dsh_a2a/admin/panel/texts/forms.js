// Forms, and their fields that are not settings. The server describes those that are.

export default {
  'form.advanced': ['Advanced', '高级'],
  'form.discard': ['Discard', '放弃更改'],
  'form.fixFields': ['Nothing was saved. Correct the marked fields.', '尚未保存。请修正标出的字段。'],
  'form.key': ['Name', '名称'],
  'form.needsRestart': ['Needs a restart.', '需要重启。'],
  'form.notJson': ['This is not valid JSON.', '这不是有效的 JSON。'],
  'form.notNumber': ['Write a number in digits, 0 or more.', '请填写不小于 0 的数字。'],
  'form.oneALine': ['One a line.', '每行一个。'],
  'form.other': ['Other…', '其他…'],
  'form.otherValue': ['Other: {label}', '其他：{label}'],
  'form.repeated': ['Two rows have the same name. Remove one.', '有两行名称相同，请移除其中一行。'],
  'form.required': ['Fill this in.', '请填写此项。'],
  'form.taken': ['This name is taken. Choose another.', '该名称已被使用，请换一个。'],
  'form.unit': ['Unit: {label}', '单位：{label}'],
  'form.unset': ['Not set', '不设置'],
  'form.useName': ['Use {name}', '使用 {name}'],
  'form.elsewhere': ['The config has a mistake outside this form:', '配置中有一处不在此表单内的错误：'],
  'form.value': ['Value', '值'],
  'form.unsaved': ['Unsaved changes', '有未保存的更改'],

  'claim.question': [
    'An earlier {name} left tasks, history or files. What should happen to them?',
    '之前的 {name} 留下了任务、历史或文件。要如何处理？',
  ],
  'claim.choose': ['Choose…', '请选择…'],
  'claim.adopt': ['Keep them for the new holder of the name', '保留，交给该名称的新持有者'],
  'claim.purge': ['Delete them for good', '永久删除'],

  'agent.name': ['Name', '名称'],
  'agent.name.hint': [
    "Part of the agent's URL. Letters, digits, - and _.",
    '会出现在智能体的 URL 中。可用字母、数字、- 和 _。',
  ],
  'agent.executor': ['Executor', '执行器'],
  'agent.preset': ['Preset', '预设'],
  'agent.model': ['Model', '模型'],
  'agent.card.version': ['Version', '版本'],

  'organization.organization': ['Organization', '组织'],

  'peer.name': ['Name', '名称'],
  'peer.name.hint': ['A team or a system. Letters, digits, - and _.', '一个团队或系统。可用字母、数字、- 和 _。'],
  'peer.agents': ['Agents that it may call', '允许它调用的智能体'],

  'remote.name': ['Name', '名称'],
  'remote.name.hint': [
    "Part of each tool's name. Letters, digits, - and _.",
    '会成为工具名的一部分。可用字母、数字、- 和 _。',
  ],
  'remote.token': ['Token', '令牌'],
  'remote.token.hint': [
    'If it needs one. Saved in the credentials file, never in the config.',
    '如有需要请填写。保存在凭据文件中，不写入配置。',
  ],
  'remote.newToken': ['New token', '新令牌'],
  'remote.newToken.hint': [
    'Empty: keep the present one, unless the address moves to another origin.',
    '留空则保持不变；地址改到其他源时，原有的会被丢弃。',
  ],
  'remote.skills': ['Skills that become tools', '成为工具的技能'],
  'remote.skills.hint': ['A skill that the remote adds later becomes one too.', '远端以后新增的技能也会成为工具。'],
  'remote.agents': ['Agents that may call it', '允许调用它的智能体'],

  'oauth.token': ['Client secret', '客户端密钥'],
  'oauth.token.hint': ['Saved in the credentials file, never in the config.', '保存在凭据文件中，不写入配置。'],
  'oauth.newToken': ['New client secret', '新客户端密钥'],
  'oauth.newToken.hint': [
    'Empty: keep the present one, unless the address moves to another origin.',
    '留空则保持不变；地址改到其他源时，原有的会被丢弃。',
  ],

  'price.name': ['Model', '模型'],

  'provider.name': ['Name', '名称'],
  'provider.service': ['Service', '服务商'],
  'provider.baseUrl': ['Base URL', '基础 URL'],
  'provider.key': ['API key', 'API 密钥'],
  'provider.key.hint': [
    'If it needs one. Empty: keep the present one, unless the address moves to another origin.',
    '如有需要请填写。留空则保持不变；地址改到其他源时，原有的会被丢弃。',
  ],

  'credential.value': ['Value', '值'],
  'credential.value.hint': [
    'Saved in the credentials file, and never shown again.',
    '保存在凭据文件中，之后不会再显示。',
  ],
}
