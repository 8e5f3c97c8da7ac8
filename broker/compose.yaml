# Runs the broker that `fednode broker init` has made, with no Python in the container:
#
#   SITE=$PWD/deployment/sites/main OWNER=$(id -u):$(id -g) docker compose -f broker/compose.yaml up -d
#
# Restart it after each `fednode broker` command that changes the deployment.
services:
  broker:
    image: eclipse-mosquitto:2.0
    # The keys are readable only by their owner.
    user: "${OWNER:?set OWNER to the user and group ids that own the deployment}"
    entrypoint: ["mosquitto", "-c", "mosquitto.conf"]
    command: []
    working_dir: /site
    volumes:
      - "${SITE:?set SITE to the full path of deployment/sites/main}:/site:ro"
    ports:
      - "${PORT:-8883}:${PORT:-8883}"
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
