# One server on SQLite. docs/how-to/containers.md explains each line that matters.
name: dsh-a2a

services:
  server:
    build: ..
    image: dsh-a2a
    restart: unless-stopped
    ports:
      - 127.0.0.1:9900:9900
      - 127.0.0.1:9901:9902 # answers only while the service `panel` runs
    environment:
      DEEPSEEK_API_KEY:
    volumes:
      - home:/var/lib/dsh-a2a
    tmpfs:
      - /tmp
    read_only: true
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges:true
      # These three let the server build a jail.
      - seccomp=seccomp.json
      - systempaths=unconfined
      - apparmor=${APPARMOR_PROFILE:-unconfined}
    stop_grace_period: 60s # shutdownGraceMs and 30 s

  # The panel listens on the container's own loopback, which a published port does not reach.
  panel:
    profiles: [panel]
    image: dsh-a2a
    pull_policy: never
    entrypoint: [tini, --, socat, "TCP-LISTEN:9902,fork,reuseaddr", "TCP:127.0.0.1:9901"]
    network_mode: service:server
    read_only: true
    cap_drop: [ALL]
    security_opt:
      - no-new-privileges:true

volumes:
  home:
