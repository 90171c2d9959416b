# docker compose -f configs/compose.yaml up --detach
name: torch-bisector
services:
  nightly:
    build: ..
    image: torch-bisector
    init: true
    restart: unless-stopped
    stop_grace_period: 1m
    ports:
      - 127.0.0.1:8080:8080
    environment:
      - GITHUB_TOKEN
    volumes:
      - home:/var/lib/torch-bisector
      - /var/run/docker.sock:/var/run/docker.sock  # as good as root on the host
      - ./nightly.yaml:/opt/torch-bisector/configs/nightly.yaml:ro
      - ../repros:/opt/torch-bisector/repros:ro
    # The service only lists these GPUs; each repro's container gets its own share. Without GPUs, remove `deploy`.
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu, utility]
volumes:
  home:
