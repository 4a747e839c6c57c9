// Each text is a pair: English, then Chinese.

import agents from './agents.js'
import audit from './audit.js'
import common from './common.js'
import confirmations from './confirmations.js'
import conversations from './conversations.js'
import entries from './entries.js'
import forms from './forms.js'
import guide from './guide.js'
import lists from './lists.js'
import overview from './overview.js'
import peers from './peers.js'
import remotes from './remotes.js'
import settings from './settings.js'
import shell from './shell.js'
import usage from './usage.js'

export default {
  ...agents,
  ...audit,
  ...common,
  ...confirmations,
  ...conversations,
  ...entries,
  ...forms,
  ...guide,
  ...lists,
  ...overview,
  ...peers,
  ...remotes,
  ...settings,
  ...shell,
  ...usage,
}
