# Only what pip cannot supply well. pyproject.toml lists the Python dependencies, and
# constraints.txt pins them all.
name: trusted-imagination
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch=2.13.0  # the solver takes a CUDA build where it finds a driver
  - torchvision=0.28.0  # pip's build does not load beside conda-forge's torch
  - mesalib=26.2.3  # renders without a GPU or a display
  - libegl=1.7.0
  - libgl=1.7.0
  - libopengl=1.7.0
  - libglib  # OpenCV, which robosuite imports, links to it
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[paper,test]
