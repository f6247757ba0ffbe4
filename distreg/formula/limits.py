"""The largest formula and design that are accepted. docs/limits.md states them."""

CHARACTERS = 200_000
NESTING = 30
TERMS = 20_000  # in one part, after expansion
INTERACTION = 8  # variables in one interaction
DEGREE = 20
BASIS = 1_000  # columns of one smooth or spline
SMOOTH_VARIABLES = 4
COLUMNS = 5_000  # linear and smooth columns of one parameter
SHRINKAGE_COLUMNS = 20_000
GROUP_EFFECTS = 50  # columns left of one bar
CATEGORIES = 100  # of an ordered or nominal response
CELLS = 500_000_000  # rows times columns, over all parameters
EXPRESSION = 200  # names and numbers in an nl(), counting those of any nl() that it names
QUANTITIES = 60  # in all the nl() of a model
LAGS = 12  # each of p and q, in ar(), ma() and arma()
VISITS = 20  # in unstr(); also the responses of one model
EFFECTS_IN_SERIES = 500  # of sparse terms, among the rows of one series of correlated residuals
UNCERTAIN = 8  # predictors in me() and mi()
INTEGRAL = 2  # dimensions of one row's integral over their true values
