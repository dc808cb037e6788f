# From the checkout: micromamba create -f environment.yml && micromamba activate microbench
name: microbench
channels:
  - conda-forge
dependencies:
  - python=3.12
  - make
  - gxx=13  # nvcc needs it for whole programs
  - pip
  - pip:
      - --constraint requirements.lock
      - --editable .[cu13,lab,test]
