// Starts the panel.

import { mount, redraw } from './core/dom.js'
import { arrive, restoreScroll } from './core/history.js'
import { tracking } from './core/live.js'
import { route } from './core/router.js'
import { token } from './core/session.js'
import { signIn, signInView, watchSession } from './pages/sign-in.js'
import { closeMenu, shellView } from './pages/shell.js'
import { leaveDialog } from './ui/dialogs.js'

// A change of tab or filter keeps the operator's place; a change of subject starts at the top.
const subject = () => route().path.split('/').slice(0, 2).join('/')
let shown = subject()

addEventListener('hashchange', async () => {
  const isReturn = arrive()
  await signIn()
  closeMenu()
  redraw()
  if (isReturn) restoreScroll()
  if (shown === subject()) return
  shown = subject()
  leaveDialog()
  scrollTo(0, 0)
  document.querySelector('main')?.focus({ preventScroll: true })
})

await signIn()
arrive()
shown = subject()
watchSession()
mount(document.getElementById('panel'), () => tracking(token() ? shellView : signInView))
