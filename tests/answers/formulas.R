# R's answers to the formulas in formulas.txt. From this folder: Rscript formulas.R [formulas.txt formulas.json]
library(splines)
library(jsonlite)
files <- c(commandArgs(TRUE), "formulas.txt", "formulas.json")
set.seed(1)
simulate <- function(n, reach) data.frame(
  y = round(rnorm(n), 2), x = round(runif(n, 2 - reach, 8 + reach), 2), z = round(rnorm(n, 0, 1 + reach), 2),
  w = round(runif(n, 1, 3), 1), k = sample(c(1, 2, 5, 10), n, TRUE), tied = pmax(round(rnorm(n, 1, 2)), 0),
  m = ifelse(runif(n) < 0.15, NA, round(rnorm(n), 1)), f = sample(c("a", "b", "c"), n, TRUE),
  g = sample(c("u", "v"), n, TRUE), h = sample(c("p", "q", "r", NA), n, TRUE, c(3, 3, 3, 1)), b = runif(n) < 0.5,
  d = as.Date("2023-11-01") + sample(0:120, n, TRUE), `my col` = round(runif(n), 2),
  check.names = FALSE, stringsAsFactors = TRUE
)
train <- simulate(90, 0)
new <- simulate(5, 1.9)
new$x[1:2] <- c(0.5, 9.5)
answer <- function(text) tryCatch(suppressWarnings({
  fit <- lm(as.formula(text), train)
  predicted <- tryCatch(I(signif(unname(predict(fit, new)), 10)), error = function(e) NULL)
  list(formula = text, names = I(as.character(names(coef(fit)))), coef = I(signif(unname(coef(fit)), 10)),
       rows = nobs(fit), predicted = predicted)
}), error = function(e) list(formula = text, error = conditionMessage(e)))
json <- function(x) toJSON(x, dataframe = "columns", digits = NA, na = "null", null = "null", auto_unbox = TRUE)
cases <- vapply(readLines(files[1]), function(text) json(answer(text)), "")
writeLines(c(paste0('{"train":', json(train), ","), paste0('"new":', json(new), ","), '"cases":[',
             paste(cases, collapse = ",\n"), "]}"), files[2])
