// What each model costs. A model that an agent uses is listed even if it has no price yet.

import { h } from '../core/dom.js'
import * as format from '../core/format.js'
import { change, read } from '../core/live.js'
import { t } from '../core/text.js'
import { Draft } from '../forms/draft.js'
import { fields } from '../forms/fields.js'
import { text } from '../forms/inputs.js'
import { refusal, required } from '../forms/problems.js'
import { blankEntry, commonControls } from '../forms/settings.js'
import { frame, muted, table } from '../ui/blocks.js'
import { button } from '../ui/buttons.js'
import { confirm, openDialog } from '../ui/dialogs.js'
import { toast } from '../ui/toasts.js'

const save = (model, price, expected) =>
  change('PATCH', 'settings', { settings: { prices: { [model]: price } }, expected: { prices: { [model]: expected } } })

export function pricesCard(byModel) {
  const prices = new Map(Object.entries(byModel))
  const used = read('agents').data?.agents.flatMap(({ sandbox, settings }) => (sandbox ? settings.model : [])) ?? []
  const rate = (label, key) => ({
    label,
    kind: 'figure',
    cell: (model) => {
      const price = prices.get(model)
      return price ? format.money(price[key] ?? price.input) : muted(t('usage.unknown'))
    },
  })
  const actions = (model) =>
    h(
      'div.row',
      button(t(prices.has(model) ? 'common.edit' : 'prices.set'), () => priceDialog(prices, model), { kind: 'quiet' }),
      prices.has(model) &&
        button(t('common.delete'), () => deleteDialog(model, prices.get(model)), { kind: 'quiet danger' }),
    )
  return frame(
    t('prices.title'),
    table(
      [
        { label: t('agent.model'), kind: 'name', cell: (model) => h('b', model) },
        rate(t('usage.input'), 'input'),
        rate(t('usage.cached'), 'cachedInput'),
        rate(t('usage.output'), 'output'),
        { kind: 'actions', cell: actions },
      ],
      [...new Set([...used, ...prices.keys()])],
      { key: String },
    ),
    button(t('prices.add'), () => priceDialog(prices), { symbol: 'plus' }),
  )
}

function priceDialog(prices, model) {
  // A price that is left out must not become 0, which means that the model is free.
  const start = prices.get(model) ?? { ...blankEntry('prices'), input: '', output: '' }
  const draft = new Draft({ ...start, name: '' }, 'prices', model)
  const submit = async () => {
    const { name = model, ...changed } = draft.patch()
    required(draft, ...(model ? [] : ['name']), 'input', 'output')
    if (!model && prices.has(name)) throw refusal({ name: t('form.taken') })
    await save(name, changed, prices.has(model) ? draft.expected(changed) : null)
    toast(t('common.saved'))
  }
  openDialog({
    title: model ? t('common.editTitle', { name: model }) : t('prices.add'),
    action: t('common.save'),
    body: () => [
      h('p.muted', t('prices.note')),
      fields(draft, 'price', { name: !model && text({ wide: true }), ...commonControls('prices') }),
    ],
    submit,
    draft,
    latest: () => {
      const saved = read('settings').data?.settings.prices[model]
      return prices.has(model) && saved && { ...saved, name: '' }
    },
  })
}

function deleteDialog(name, price) {
  const submit = async () => {
    await save(name, null, price)
    toast(t('common.deleted', { name }))
  }
  confirm({ title: t('prices.deleteTitle', { name }), text: t('prices.deleteText'), action: t('common.delete'), submit })
}
