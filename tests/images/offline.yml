# For make images: the worker's only network has no way out.
networks:
  back: { internal: true }
