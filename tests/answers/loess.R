# Writes loess.json: a small data set, and what R's loess and density make of it. Run from this folder with Rscript.
library(jsonlite)
set.seed(7)
n <- 90
d <- round(data.frame(a = runif(n, 0, 10), b = rexp(n) * 100, c = rnorm(n), e = runif(n), w = runif(n, 0.2, 3)), 3)
d <- within(d, {
  tied <- sample(12, n, TRUE); some <- replace(w, c(4, 30, 31, 77), 0); clumps <- sample(0:4, n, TRUE) + e / 1000
  y <- round(sin(a) + b / 100 + c * e + tied / 6 + rt(n, 3) / 3, 3)
})
new <- data.frame(a = c(-1, 2.5, 5, 11), b = c(20, 300, 80, 5), c = c(0, 1, -1, 0.3), e = c(0.5, 0.1, 0.9, 1),
                  tied = c(1, 4.5, 7, 13), clumps = c(0, 1.2, 2.0005, 4))
case <- function(formula, ..., weights = NULL) {
  d$prior <- if (is.null(weights)) rep(1, n) else d[[weights]]
  fit <- loess(as.formula(formula), d, weights = prior, surface = "direct", statistics = "exact", ...)
  errors <- predict(fit, new, se = TRUE)
  list(formula = formula, options = c(list(..., weights = weights)), fitted = unname(fitted(fit))[seq(1, n, 6)],
       predicted = unname(predict(fit, new)), errors = unname(errors$se.fit), sigma = fit$s, df = errors$df,
       enp = fit$enp, trace = fit$trace.hat)
}
cases <- list(
  case("y ~ a"), case("y ~ a", degree = 1, span = 0.3), case("y ~ a", degree = 0, span = 0.2), case("y ~ b", span = 0.7),
  case("y ~ a", span = 2.5), case("y ~ a + b", span = 1.7), case("y ~ a + b + c", span = 3, degree = 1),
  case("y ~ a + b"), case("y ~ a * b", degree = 1, span = 0.4), case("y ~ a + b", degree = 0),
  case("y ~ a + b + c"), case("y ~ a + b + c + e", span = 0.9), case("y ~ a + c", normalize = FALSE),
  case("y ~ a + log(b)", weights = "w"), case("y ~ a", weights = "w", span = 0.4), case("y ~ a", weights = "some"),
  case("y ~ tied"), case("y ~ tied", span = 0.5, degree = 1), case("y ~ tied + c"), case("y ~ clumps"),
  case("y ~ a", family = "symmetric", span = 0.5), case("y ~ a + b", family = "symmetric"),
  case("y ~ a", family = "symmetric", weights = "w"), case("y ~ tied", family = "symmetric", iterations = 2, degree = 1)
)
write_json(list(data = as.list(d), new = as.list(new), cases = cases, nrd0 = lapply(d[c("a", "b", "tied")], bw.nrd0)),
           "loess.json", auto_unbox = TRUE, digits = I(13), null = "null", na = "null")
