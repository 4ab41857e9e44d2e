# engine=slurm jobs=50. Fit the options to your site; they are dask_jobqueue.SLURMCluster's.
based_on: dask
queue: slurm
options:
  cores: 1
  memory: 4GB
  walltime: "04:00:00"
  log_directory: ${exp}/queue
  # queue: cpu
  # account: speech
