// A jail has no network. This joins a port on its own loopback to a socket that the host serves.
import { once } from 'node:events'
import net from 'node:net'

const READ_BYTES = 256 << 10

export async function forward({ port, path }) {
  const server = net.createServer({ allowHalfOpen: true, noDelay: true }, inside => {
    // A new buffer for each read would keep the garbage collector busy throughout a download. With only one, the next
    // read must wait until the last has been written.
    function callback(size, buffer) {
      inside.write(buffer.subarray(0, size), () => isWaiting && outside.resume())
      const isWaiting = inside.writableLength > 0
      return !isWaiting
    }
    const outside = net.connect({ path, allowHalfOpen: true, onread: { buffer: Buffer.allocUnsafe(READ_BYTES), callback } })
    inside.on('error', () => outside.destroy())
    outside.on('error', () => inside.destroy())
    outside.on('end', () => inside.end())
    inside.pipe(outside)
  })
  await once(server.listen(port, '127.0.0.1'), 'listening')
}
