// A jail has no network. This joins a port on its own loopback to a socket that the host serves.
import { once } from 'node:events'
import net from 'node:net'

export async function forward({ port, path }) {
  const server = net.createServer({ allowHalfOpen: true, noDelay: true }, inside => {
    const outside = net.connect({ path, allowHalfOpen: true })
    inside.on('error', () => outside.destroy())
    outside.on('error', () => inside.destroy())
    inside.pipe(outside).pipe(inside)
  })
  await once(server.listen(port, '127.0.0.1'), 'listening')
}
