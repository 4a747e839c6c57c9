// Words that the server's messages have as values.

export default {
  'word.agent': '智能体',
  'word.peer': '调用方',
}
