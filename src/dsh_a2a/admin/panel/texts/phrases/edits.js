// Why an edit of the config is refused, and what the operator should know about one that is not.

export default {
  'provider.keyDeleted': '它的密钥 {key} 已从凭据文件中删除。',
  'settings.adminToken': '请在 {file} 中更改管理令牌。',
  'settings.inForce': '{key} 没有等待重启生效的值。',
  'settings.section': '请通过 /api/{section} 修改 {section}。',
  'defaultAgent.begins': '{path} 将由 {after} 应答，它目前不指向任何智能体。',
  'defaultAgent.ends': '{before} 将不再应答 {path}，该地址也不会由其他智能体应答。使用该地址的调用方必须改用带智能体名称的地址。',
  'defaultAgent.moves': '{path} 将改由 {after} 应答，而不再是 {before}。使用该地址的调用方会连到另一个智能体。',
  'edit.conflict': '{keys} 在你读取之后已被修改，因此没有保存。请重新查看后再保存。',
  'peer.nothingToRotate': '调用方 {name} 没有可轮换的令牌。请在 tokenEnv 中为它指定凭据名。',
  'secret.kept': '{kind:word} {name} 保留了原有凭据，它将用于新的地址。',
  'provider.inUse': '智能体 {agent} 正在使用这个提供方，请先为它另选一个。',
  'secret.deepseekMoves':
    '这会把 DeepSeek 的密钥发往另一个源。请在 {file} 中同时设置 {name} 及其密钥，或添加一个提供方。',
  'secret.form': '凭据的值是一行文本，且不能为空。',
  'name.rotateIt': '请轮换它的令牌',
  'name.editIt': '请编辑它',
  'name.taken': '{kind:word} {name} 已存在。{advice}，或换一个名称。',
  'grant.both': '不能既授予 {name} 又撤销，请二选一。',
  'file.changed': '{path} 在这次修改期间发生了变化，因此没有写入任何内容。请重试。',
}
