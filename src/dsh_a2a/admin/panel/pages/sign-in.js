// Signing in with the one-time code that `dsh-a2a panel` puts in the address, and the page for those who have none.

import { call } from '../core/api.js'
import { h, redraw } from '../core/dom.js'
import { follow } from '../core/live.js'
import { keepToken, shareWithTabs } from '../core/session.js'
import { t } from '../core/text.js'
import { notice } from '../ui/blocks.js'
import { copyable } from '../ui/buttons.js'
import { toastsView } from '../ui/toasts.js'
import { appearance, brand } from './shell.js'

let refusal = null

export async function signIn() {
  const code = new URLSearchParams(location.hash.slice(1)).get('code')
  if (!code) return
  history.replaceState(null, '', '#/')
  try {
    keepToken((await call('POST', 'session', { code })).token)
    refusal = null
    follow()
  } catch (error) {
    refusal = error
  }
}

export function watchSession() {
  follow()
  shareWithTabs(() => {
    follow()
    redraw()
  })
}

export function signInView() {
  document.title = 'dsh-a2a'
  return h(
    'div.lobby',
    { key: 'lobby' },
    h(
      'div.card.stack',
      { role: 'main' },
      brand(),
      h('h1', t('signIn.title')),
      refusal && notice('bad', '', refusal.code === 'unauthenticated' ? t('signIn.spent') : refusal.message),
      h('p.muted', t('signIn.how')),
      copyable('dsh-a2a panel', t('common.command')),
      appearance(),
    ),
    toastsView(),
  )
}
