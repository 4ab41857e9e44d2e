class: sre.config.schema:Fusion
members: []         # names of other systems
weights: logistic   # trained on the development set; or equal, or one number a member
