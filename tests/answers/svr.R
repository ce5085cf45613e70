# Writes svr.json: e1071's fitted values for every tenth row of the data that tests/test_svr.py makes too.
row <- 1:150
draw <- function(step) ((row * row * step) %% 1009 + 0.5) / 1009
d <- data.frame(x = 100 * draw(37), z = draw(211), g = c("a", "b", "c")[row %% 3 + 1], flag = row %% 5 < 2)
d$y <- sin(d$x / 20) + d$z * (d$g == "b") + d$flag + draw(769)
cases <- list(
  list("y ~ x + z", list()),
  list("y ~ x + g + flag", list(cost = 10, epsilon = 0.3)),
  list("y ~ flag + g * z", list(gamma = 0.5)),
  list("y ~ 0 + g + flag + x", list()),
  list("y ~ x + g * flag", list()),
  list("y ~ x + g + C(factor(round(3 * z)), 'sum')", list()),
  list("y ~ poly(x, 2) + log(z)", list(kernel = "polynomial")),
  list("y ~ x + z + g", list(kernel = "polynomial", degree = 2, coef0 = 1)),
  list("y ~ x + z + g + flag", list(kernel = "linear", cost = 0.1)),
  list("y ~ x + z", list(kernel = "linear", cost = 0.0001))
)
answers <- lapply(cases, function(case) {
  formula <- as.formula(sub("'sum'", "contr.sum", case[[1]]))
  fit <- do.call(e1071::svm, c(list(formula, d, tolerance = 1e-9), case[[2]]))
  list(formula = case[[1]], options = case[[2]], vectors = fit$tot.nSV, fitted = unname(fitted(fit))[row %% 10 == 1])
})
writeLines(jsonlite::toJSON(answers, auto_unbox = TRUE, digits = 9), "svr.json")
