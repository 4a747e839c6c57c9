// Where the operator was on each page of this tab's history. The browser's own memory of that is no use, since it
// scrolls before a page has its data.

// By the id in an entry's state: its address, the entry that led to it, and how far down it was.
const entries = new Map()
let current = null

history.scrollRestoration = 'manual'

// By the time a change of address is reported, the page may have been drawn anew, and be too short for its old place.
for (const event of ['scroll', 'click']) addEventListener(event, notePlace, { capture: true })

function notePlace() {
  if (current?.hash === location.hash && !current.isRestoring) current.top = scrollY
}

/** Follows a change of address. True if it is a return, by Back or Forward. */
export function arrive() {
  const known = entries.get(history.state?.id)
  current = known ?? { from: current, top: 0 }
  current.hash = location.hash
  if (!known) {
    const id = Math.random()
    entries.set(id, current)
    history.replaceState({ id }, '')
  }
  return Boolean(known)
}

/** Scrolls to where the page was left, once it has its data. */
export async function restoreScroll() {
  const entry = current
  entry.isRestoring = true
  do await new Promise(requestAnimationFrame)
  while (entry === current && document.querySelector('main .skeleton'))
  entry.isRestoring = false
  if (entry === current) scrollTo(0, entry.top)
}

/** For a click on a link to a list. If the operator came from that list, it goes back there, filters and all. */
export function goBackInstead(event) {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return
  if (current.from?.hash.split('?')[0] !== event.currentTarget.hash) return
  event.preventDefault()
  history.back()
}
