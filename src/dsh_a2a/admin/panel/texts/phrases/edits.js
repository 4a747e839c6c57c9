// Why an edit of the config is refused, and what the operator should know about one that is not.

export default {
  'edit.conflict': '{keys} 在你读取之后已被修改，因此没有保存。请重新查看后再保存。',
}
