"""How the share of income that goes on food, and its spread, change with income."""

import distreg

engel = distreg.datasets.load("engel")
fit = distreg.fit("share ~ s(income), phi ~ log(income)", data=engel, family="beta", seed=1)
print(fit)
