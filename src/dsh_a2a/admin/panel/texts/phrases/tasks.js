// What the operations on tasks refuse.

export default {
  'task.notStopped': '已通知任务停止，但它尚未停止。请稍后再查看。',
  'task.ended': '任务已经结束（{state}）。',
  'task.noUntil': 'until 必须指明删除到哪个时间为止的任务。',
  'task.noAccount': '该调用方在该智能体下没有任何已存储的数据。请查看 `dsh-a2a status`。',
  'task.missing': '没有这个 ID 的任务。请查看 `dsh-a2a task list`。',
}
