// Settings, prices and providers.

export default {
  'settings.title': ['Settings', '设置'],
  'settings.note': [
    'Changes are written to the config file, and its comments are kept.',
    '更改会写入配置文件，原有注释保持不变。',
  ],
  'settings.installation': ['Installation', '安装信息'],
  'settings.home': ['Home', '主目录'],
  'settings.configFile': ['Config file', '配置文件'],
  'settings.replicas': ['Replicas', '副本'],
  'settings.sessions': ['Sessions', '会话'],
  'settings.rotate': ['Rotate the signing key', '轮换签名密钥'],
  'settings.rotateTitle': ['Rotate the key that signs cards?', '轮换卡片的签名密钥？'],
  'settings.rotateText': [
    'Anyone who has pinned the present key must pin the new one.',
    '固定了现有公钥的一方需要改用新的公钥。',
  ],
  'settings.rotated': ['Cards are now signed with {keyId}.', '卡片现在使用 {keyId} 签名。'],

  'restart.title': ['Saved, and not in force', '已保存但尚未生效'],
  'restart.key': ['Setting', '设置项'],
  'restart.saved': ['Saved', '已保存的值'],
  'restart.inForce': ['In force', '当前生效的值'],
  'restart.undo': ['Undo', '撤销'],
  'restart.undone': ['Saved the value of {key} that is in force.', '已把 {key} 恢复为当前生效的值。'],
  'restart.overridden': ['Set by --{key}', '由 --{key} 指定'],

  'prices.title': ['Prices for a million tokens', '每百万 token 的价格'],
  'prices.add': ['Add price', '添加价格'],
  'prices.set': ['Set price', '设置价格'],
  'prices.note': [
    'Each price is for a million tokens, and all are in one currency. Earlier calls keep their cost.',
    '价格均按每百万 token 计，并使用同一种货币。此前调用的费用不变。',
  ],
  'prices.deleteTitle': ['Delete the price of {name}?', '删除 {name} 的价格？'],
  'prices.deleteText': [
    'The cost of later calls will be unknown. Earlier calls keep theirs.',
    '此后调用的费用将显示为未知，此前调用的费用不变。',
  ],

  'providers.title': ['Model providers', '模型提供方'],
  'providers.add': ['Add provider', '添加提供方'],
  'providers.builtIn': ['Built in', '内置'],
  'providers.key': ['Key', '密钥'],
  'providers.keySet': ['Set', '已设置'],
  'providers.keyMissing': ['Not set', '未设置'],
  'providers.setKey': ['Set key', '设置密钥'],
  'providers.keyTitle': ['Set {name}', '设置 {name}'],
  'providers.test': ['Test', '测试'],
  'providers.testTitle': ['Test {name}', '测试 {name}'],
  'providers.testText': [
    'This makes one small call with a tool. If you name no model, that of its first agent is tried.',
    '将发起一次带工具的小型调用。不填模型时，使用其第一个智能体的模型。',
  ],
  'providers.models': ['Its models', '可用模型'],
  'providers.check.key': ['Key', '密钥'],
  'providers.check.call': ['Streaming', '流式回复'],
  'providers.check.tools': ['Tools', '工具调用'],
  'providers.check.usage': ['Token counts', 'token 计数'],
  'providers.check.window': ['Context window', '上下文窗口'],
  'providers.result.ok': ['Works', '正常'],
  'providers.result.warn': ['Warning', '警告'],
  'providers.result.fail': ['Failed', '失败'],
  'providers.result.skip': ['Not checked', '未检查'],
  'providers.deleteUsed': [
    'It cannot be deleted while these agents use it: {agents}.',
    '以下智能体仍在使用它，因此无法删除：{agents}。',
  ],
  'providers.deleteUnused': ['No agent uses it.', '没有智能体在使用它。'],
  'providers.deleteKey': [
    'Its key, {key}, is deleted from the credentials file too, unless something else uses it. The panel cannot show the key, so keep your own copy if you will need it.',
    '它的密钥 {key} 若无其他用途，也会从凭据文件中删除。面板无法显示该密钥，如以后还要使用，请自行保留一份。',
  ],

  'providerTest.model': ['Model', '模型'],
}
