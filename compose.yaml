# Qdrant, PostgreSQL and Redis for development, on the loopback interface only: docker compose up -d
#
#   QdrantStore("postgresql://langmem:langmem@localhost/langmem", qdrant="http://localhost:6333")
#   Redis is at redis://localhost:6379
services:
  qdrant:
    image: qdrant/qdrant:v1.21.0
    ports: ["127.0.0.1:6333:6333", "127.0.0.1:6334:6334"]
    environment:
      QDRANT__TELEMETRY_DISABLED: "true"
    volumes: ["qdrant:/qdrant/storage"]
    healthcheck:
      # The image has no curl.
      test: ["CMD", "bash", "-c", ": > /dev/tcp/127.0.0.1/6333"]
      interval: 2s
      retries: 30

  postgres:
    image: postgres:17
    ports: ["127.0.0.1:5432:5432"]
    environment:
      POSTGRES_USER: langmem
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-langmem}
      POSTGRES_DB: langmem
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: ["CMD", "pg_isready", "-U", "langmem"]
      interval: 2s
      retries: 30

  redis:
    image: redis:7
    # It holds only notes and cached embeddings, which expire.
    command: ["redis-server", "--save", "", "--appendonly", "no"]
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 2s
      retries: 30

volumes:
  qdrant:
  postgres:
