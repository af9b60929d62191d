# The project that compose.yaml mounts. Put your own tools and rules beside it.
models:
  default: {url: "${MODEL_URL}", name: "${MODEL_NAME}"}

# A container's clock is UTC. Rules, cards and audit days go by this zone.
timezone: Asia/Seoul

users:
  admin: {roles: [admin, auditor]}

storage: {url: "postgresql://mapae@postgres/mapae", folder: /data}
engine: {temporal: "temporal:7233"}
server: {url: "${MAPAE_URL}"}
