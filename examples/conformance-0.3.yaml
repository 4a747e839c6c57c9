# The agent that the official A2A TCK for version 0.3 expects. See docs/reference/protocol.md.
#
#   A2A_PEER_TCK=<a token> dsh-a2a serve --config examples/conformance-0.3.yaml --home <an empty folder>
listen: 127.0.0.1:9900
adminListen: 127.0.0.1:9901
peers:
  tck: {tokenEnv: A2A_PEER_TCK}
agents:
  default:
    executor: conformance:ask_back # conformance.py, beside this file
    card:
      name: Conformance
      description: Answers, and asks what is next.
      inputModes: [text/plain, application/json]
      outputModes: [text/plain, application/json]
      extendedSkills:
        - {id: rehearse, description: Shown only on the extended card.}
    deduplicate: false
    rateLimitPerMinute: 0
    maxConcurrentTasks: 0
    maxContextTurns: 0
