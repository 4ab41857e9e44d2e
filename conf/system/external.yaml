class: sre.config.schema:External
scores: null    # another toolkit's score file; {set} in the path stands for each set's name
columns: null   # such as model,test,score, where the file is ambiguous
