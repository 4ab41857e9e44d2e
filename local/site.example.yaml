# The paths of this site's corpora. Copy to local/site.yaml, and delete what you do not have.

librispeech: /corpora/LibriSpeech

# Each of these is one directory or a list. Include the directories of tables and keys.
fisher: [/corpora/LDC2004S13, /corpora/LDC2004T19]
sre04: [/corpora/LDC2006S44, /corpora/keys/sre04]
sre05: [/corpora/LDC2011S01, /corpora/LDC2011S04, /corpora/keys/sre05]
sre06: [/corpora/LDC2011S09, /corpora/LDC2011S10, /corpora/LDC2012S01, /corpora/keys/sre06]
switchboard: /corpora/LDC2001S13
sre01: [/corpora/LDC2002S34, /corpora/keys/sre01]
