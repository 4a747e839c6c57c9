// The token that signs this tab in. It goes when the tab does, so the panel's open tabs hand it to each other.

const tabs = new BroadcastChannel('session')

export const token = () => sessionStorage.getItem('token')

export function keepToken(value) {
  sessionStorage.setItem('token', value)
  tabs.postMessage({ token: value })
}

export function dropToken() {
  sessionStorage.removeItem('token')
}

/** Every tab starts afresh, so that nothing that it has read stays in it. */
export function leaveAllTabs(ended) {
  tabs.postMessage({ ended })
  leave()
}

function leave() {
  sessionStorage.clear()
  location.reload()
}

/** Calls `signedIn` whenever another tab lends this one a token. */
export function shareWithTabs(signedIn) {
  tabs.onmessage = ({ data }) => {
    if (data.ended && [data.ended, null].includes(token())) leave()
    if (data.wanted && token()) tabs.postMessage({ token: token() })
    if (data.token && data.token !== token()) {
      sessionStorage.setItem('token', data.token)
      signedIn()
    }
  }
  if (!token()) tabs.postMessage({ wanted: true })
}
