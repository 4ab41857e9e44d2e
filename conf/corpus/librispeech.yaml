# dev-clean and dev-other train, test-clean is for development, test-other for validation.
name: librispeech
prepare: sre.corpora.librispeech:prepare
detector: percentile
scale: small

root: ${oc.select:site.librispeech,null}  # null downloads the four sets (1.3 GB)
download_to: ${exp}/corpora/librispeech
mirror: https://www.openslr.org/resources/12
overlap: ${overlap}  # keep: the test sets also train the UBM and the subspaces
