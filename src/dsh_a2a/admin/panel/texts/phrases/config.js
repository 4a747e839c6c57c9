// Mistakes in the config and in the files that it names.

export default {
  at: '{key}: {problem}',
}
