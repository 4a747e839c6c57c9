// The lists of tasks and contexts.

export default {
  'tasks.title': ['Tasks', '任务'],
  'tasks.note': ['Every piece of work, the last changed first.', '全部任务，最近变化的排在前面。'],
  'tasks.empty': ['No tasks yet', '还没有任务'],
  'tasks.emptyHint': [
    "They appear here as peers call. To make one, use an agent's console.",
    '调用方发起调用后，任务会显示在这里。也可以在智能体的控制台里发一条消息。',
  ],
  'tasks.find': ['Search by words or id', '按关键词或 ID 搜索'],
  'tasks.asked': ['Asked', '请求内容'],
  'tasks.atLeast': ['{count} tasks or more', '至少 {count} 个任务'],
  'tasks.searchUnfinished': ['The search has not reached the older tasks yet', '搜索尚未到达更早的任务'],
  'tasks.searchUnfinishedHint': ['Press Older to carry on.', '请点击“更早”继续搜索。'],
  'filter.removed': ['{name} (removed)', '{name}（已移除）'],
  'tasks.total': ['{count} {count|task|tasks}', '共 {count} 个任务'],

  'contexts.title': ['Contexts', '上下文'],
  'contexts.note': [
    'Conversations between a peer and an agent. Each remembers its earlier tasks.',
    '调用方与智能体之间的对话。每个上下文都记得之前的任务。',
  ],
  'contexts.empty': ['No contexts yet', '还没有上下文'],
  'contexts.emptyHint': ["A peer's first message starts one.", '调用方发出第一条消息时会创建上下文。'],
  'contexts.open': ['{count} open', '{count} 个未结束'],
  'contexts.resident': ['In memory', '常驻内存'],
  'contexts.idle': ['Idle', '空闲'],
  'contexts.close': ['Close', '关闭'],
  'contexts.closeAction': ['Close context', '关闭上下文'],
  'contexts.closeTitle': ['Close this context of {peer} with {agent}?', '关闭 {peer} 与 {agent} 的这个上下文？'],
  'contexts.closeText': [
    'Its open tasks are canceled and its session is released. A later message still finds its history.',
    '未结束的任务将被取消，会话将被释放。之后的消息仍能接续原有历史。',
  ],
  'contexts.closed': ['Closed the context.', '已关闭上下文。'],
}
