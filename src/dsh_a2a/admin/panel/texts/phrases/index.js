// The Chinese of the server's messages, by their codes. The English is in the Python source, in each `Phrase(...)`.
// `{name}` is filled in with a value, and `{name:word}` with the text of `word.<value>`.

import admin from './admin.js'
import agents from './agents.js'
import causes from './causes.js'
import config from './config.js'
import doctor from './doctor.js'
import jail from './jail.js'
import server from './server.js'
import statuses from './statuses.js'
import tasks from './tasks.js'
import edits from './edits.js'
import mounted from './mounted.js'
import remotes from './remotes.js'
import tools from './tools.js'
import words from './words.js'

export default {
  ...admin,
  ...agents,
  ...causes,
  ...config,
  ...doctor,
  ...jail,
  ...server,
  ...statuses,
  ...tasks,
  ...edits,
  ...mounted,
  ...remotes,
  ...tools,
  ...words,
}
