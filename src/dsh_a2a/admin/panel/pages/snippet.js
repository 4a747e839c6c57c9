// A program for a peer's team, in its own framework. It reads its token from the environment, so it holds no secret.

import { h } from '../core/dom.js'
import { read } from '../core/live.js'
import { link } from '../core/router.js'
import { t } from '../core/text.js'
import { code, notice } from '../ui/blocks.js'
import { copyButton, select } from '../ui/buttons.js'
import programs from './snippet-programs.js'

const CURL = {
  title: 'curl',
  quote: (url) => `'${url.replaceAll("'", '%27')}/'`,
  lines: [
    '# export A2A_TOKEN=...',
    'curl -sS AGENT_URL \\',
    `  -H "Authorization: Bearer $A2A_TOKEN" -H 'A2A-Version: 1.0' -H 'Content-Type: application/json' \\`,
    `  -d '{"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": {`,
    // A message that repeats an id is a retry, and gets the earlier answer.
    `        "messageId": "'"$(date +%s)-$$-$RANDOM"'", "role": "ROLE_USER", "parts": [{"text": "Hello"}]}}}'`,
  ],
}
const SNIPPETS = [CURL, ...programs]

const chosen = { title: CURL.title, agent: '' }

/** `agents` are those that the peer reaches. */
export function snippetView(agents) {
  const agent = agents.find(({ name }) => name === chosen.agent) ?? agents[0]
  if (!agent) return null
  const snippet = SNIPPETS.find(({ title }) => title === chosen.title)
  const { lines, quote = JSON.stringify } = snippet
  const text = `${lines.join('\n').replace('AGENT_URL', () => quote(agent.url.replace(/\/$/, '')))}\n`
  const picker = (key, label, names, value) =>
    h(
      'label.field',
      label,
      select(
        names.map((name) => [name, name]),
        value,
        (name) => (chosen[key] = name),
        { 'aria-label': label },
      ),
    )
  const titles = SNIPPETS.map(({ title }) => title)
  const names = agents.map(({ name }) => name)
  return h(
    'section.stack.tight',
    { 'aria-label': t('snippet.title') },
    h(
      'div.row',
      picker('title', t('snippet.framework'), titles, snippet.title),
      names.length > 1 && picker('agent', t('common.agent'), names, agent.name),
    ),
    obstacles(agent, snippet),
    h('div.program', code(text), copyButton(text, t('snippet.title'))),
    h('p.muted.small', t('snippet.token')),
  )
}

/** What would keep the snippet from working on the team's side. */
function obstacles({ url, settings }, { needs03, title }) {
  const versions = read('settings').data?.settings.protocolVersions
  const isLocal = /^(localhost|127\.[\d.]+|0\.0\.0\.0|\[::1?\])$/.test(new URL(url).hostname)
  const toSettings = h('a.button', { href: link(['settings']) }, t('settings.title'))
  return [
    isLocal && notice('warn', '', t('snippet.local'), toSettings),
    needs03 && versions?.includes('0.3') === false && notice('warn', '', t('snippet.needs03', { title }), toSettings),
    !settings.card.public && title !== CURL.title && notice('warn', '', t('snippet.privateCard')),
  ]
}
