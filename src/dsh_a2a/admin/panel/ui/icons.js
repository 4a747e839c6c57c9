// Line icons on a 24-unit grid. They decorate; the words beside them carry the meaning.

import { h } from '../core/dom.js'

const ring = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`
const box = (x, y, w, d) => `M${x + 2} ${y}h${w - 4}q2 0 2 2v${d - 4}q0 2-2 2h${4 - w}q-2 0-2-2v${4 - d}q0-2 2-2z`

const PATHS = {
  overview: box(3, 3, 8, 10) + box(3, 16, 8, 5) + box(14, 3, 7, 5) + box(14, 11, 7, 10),
  agents: `${box(4, 8, 16, 12)}M12 8V5M9 13v2M15 13v2M1.5 13v2M22.5 13v2${ring(12, 4, 1)}`,
  peers: `${ring(9, 8, 3.5)}M2.5 20q.5-5.5 6.5-5.5t6.5 5.5M16 5a3.5 3.5 0 0 1 0 6M18.5 15q2.7 1.3 3 5`,
  remotes: `${ring(12, 12, 9)}M3 12h18M12 3q-8 9 0 18q8-9 0-18`,
  repositories: `${ring(6, 5.5, 2.5)}${ring(6, 18.5, 2.5)}${ring(18, 7.5, 2.5)}M6 8v8M18 10q0 5-12 5`,
  services: `${box(3, 4, 18, 7)}${box(3, 13, 18, 7)}M7 7.5v.01M7 16.5v.01`,
  mcpServers: 'M9 3v5M15 3v5M6 8h12v3a6 6 0 0 1-12 0zM12 17v4',
  tasks: 'M3 6l2 2 3-4M3 16l2 2 3-4M12 6h9M12 12h9M12 18h9',
  contexts: 'M6 4h12q3 0 3 3v7q0 3-3 3H9l-6 4V7q0-3 3-3zM8 9h8M8 12.5h5',
  usage: 'M4 4v16h17M9 16v-4M13.5 16V7M18 16v-6',
  audit: 'M7 3h7l5 5v11q0 2-2 2H7q-2 0-2-2V5q0-2 2-2zM9 13h6M9 17h4M14 3v5h5',
  settings: `M3 7h9M18 7h3M3 17h3M12 17h9${ring(15, 7, 3)}${ring(9, 17, 3)}`,
  guide: 'M5 21V4M5 4h13l-3 4.5 3 4.5H5',
  shield: 'M12 3l8 3v6q0 6-8 9.5Q4 18 4 12V6zM9 12l2 2 4-4',
  plus: 'M12 5v14M5 12h14',
  close: 'M6 6l12 12M18 6L6 18',
  check: 'M5 12.5l4.5 4.5L19 7',
  copy: `${box(9, 9, 12, 12)}M5 15q-2 0-2-2V5q0-2 2-2h8q2 0 2 2`,
  warning: 'M12 3.5L22 20H2zM12 10v4M12 17v.01',
  info: `${ring(12, 12, 9)}M12 11v5M12 8v.01`,
  refresh: 'M20 11A8 8 0 0 0 5.5 7.5M4 13a8 8 0 0 0 14.5 3.5M5 3v5h5M19 21v-5h-5',
  trash: 'M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13',
  edit: 'M4 20l1-4.5L16.5 4 20 7.5 8.5 19zM14 6.5l3.5 3.5',
  send: 'M12 19V5M6 11l6-6 6 6',
  stop: box(6, 6, 12, 12),
  key: `${ring(8, 15, 4.5)}M11.5 12L20 3.5M16.5 7l3 3`,
  terminal: `${box(3, 4, 18, 16)}M7 9l3 3-3 3M13 15h4`,
  file: 'M7 3h7l5 5v11q0 2-2 2H7q-2 0-2-2V5q0-2 2-2zM14 3v5h5',
  download: 'M12 4v11M7 11l5 5 5-5M5 20h14',
  leave: 'M10 4H6Q4 4 4 6v12q0 2 2 2h4M15 8l4 4-4 4M9 12h10',
  back: 'M14 6l-6 6 6 6',
  forward: 'M10 6l6 6-6 6',
  menu: 'M4 7h16M4 12h16M4 17h16',
  system: `${box(3, 4, 18, 12)}M8 20h8M12 16v4`,
  light: `${ring(12, 12, 4)}M12 2v2M12 20v2M2 12h2M20 12h2M5 5l1.5 1.5M17.5 17.5L19 19M5 19l1.5-1.5M17.5 6.5L19 5`,
  dark: 'M20 14.5A8.5 8.5 0 1 1 9.5 4 7 7 0 0 0 20 14.5z',
}

export function icon(name) {
  return h('svg.icon', { viewBox: '0 0 24 24', 'aria-hidden': true }, h('path', { d: PATHS[name] }))
}
