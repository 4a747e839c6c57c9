// DSH's executable unpacks a native module before loading it, and compares the whole of its package on every later
// load. As a plugin this unpacks them all, once, and exits. `useUnpacked` then skips the comparison.
import { createHash } from 'node:crypto'
import fs from 'node:fs'

export const name = 'a2a-natives'

const PACKAGES = '/snapshot/node/node_modules'
const UNUSED = /sherpa-onnx|musl/

export function apply() {
  for (const file of modulesUnder(PACKAGES)) {
    try {
      process.dlopen(null, file)
    } catch {
      // With no module to load into, it stops after unpacking.
    }
    fs.accessSync(unpacked(file))
  }
  process.exit(0)
}

export function useUnpacked() {
  const { dlopen } = process
  process.dlopen = (module, file, ...flags) => {
    const ready = file.startsWith(PACKAGES) && unpacked(file)
    return dlopen.call(process, module, ready && fs.existsSync(ready) ? ready : file, ...flags)
  }
}

function unpacked(file) {
  const hash = createHash('sha256').update(fs.readFileSync(file)).digest('hex')
  return `${process.env.PKG_NATIVE_CACHE_PATH}/pkg/${hash}/${file.split('/node_modules/').at(-1)}`
}

function* modulesUnder(folder) {
  for (const entry of fs.readdirSync(folder)) {
    const path = `${folder}/${entry}`
    if (UNUSED.test(entry)) continue
    if (fs.statSync(path).isDirectory()) yield* modulesUnder(path)
    else if (entry.endsWith('.node')) yield path
  }
}
