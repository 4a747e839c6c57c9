// The address bar names the page and holds its filters, so that Back, reload and bookmarks work.

export function route() {
  const [path, query = ''] = location.hash.replace(/^#\/?/, '').split('?')
  const [section, ...names] = path.split('/').map(decoded)
  return { path, section: section || 'overview', names, query: Object.fromEntries(new URLSearchParams(query)) }
}

function decoded(segment) {
  try {
    return decodeURIComponent(segment)
  } catch {
    return segment // mistyped by hand; the page then says that it has no such thing
  }
}

export function queryString(query) {
  const text = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)))
  return text && `?${text}`
}

/** `link(['tasks'], {agent: 'reviewer'})` is `#/tasks?agent=reviewer`. */
export function link(segments, query = {}) {
  return `#/${segments.map(encodeURIComponent).join('/')}${queryString(query)}`
}

export function go(segments, query) {
  location.hash = link(segments, query)
}

/** Changes some of the current page's filters. */
export function refine(changes) {
  const { section, names, query } = route()
  go([section, ...names], { ...query, ...changes })
}
