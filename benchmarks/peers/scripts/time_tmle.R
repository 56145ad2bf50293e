# Time R's tmle, which always computes the ATT and ATC too. Needs tmle, xgboost, dbarts and gam.
#
#     Rscript time_tmle.R DATA.csv REPEATS matched|default

suppressMessages(library(tmle))
# Imports are not timed.
for (package in c("xgboost", "dbarts", "gam")) loadNamespace(package)
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1])

# SuperLearner's own wrapper would bring other defaults than the Python peers get.
SL.trees <- function(Y, X, newX, family, obsWeights, ...) {
  loss <- c(binomial = "binary:logistic", gaussian = "reg:squarederror")[[family$family]]
  rows <- xgboost::xgb.DMatrix(as.matrix(X), label = Y, weight = obsWeights, nthread = 1)
  trees <- xgboost::xgb.train(list(objective = loss, max_depth = 3, eta = 0.1, nthread = 1), rows, 100)
  list(pred = predict(trees, as.matrix(newX)), fit = structure(list(trees), class = "SL.trees"))
}
predict.SL.trees <- function(object, newdata, ...) predict(object[[1]], as.matrix(newdata))

learners <- c("SL.mean", "SL.glm", "SL.glmnet", "SL.trees")
matched <- list(Q.SL.library = learners, g.SL.library = learners, V.Q = 10, V.g = 10)
given <- c(
  list(data$Y, data$A, data[startsWith(names(data), "W")]),
  family = if (all(data$Y %in% 0:1)) "binomial" else "gaussian",
  if (arguments[3] == "matched") matched
)
work <- function() {
  fit <- do.call(tmle, given)
  # If its super learner fails, tmle falls back on a GLM, which would be timed in its place.
  stopifnot(grepl("SuperLearner", c(fit$Qinit$type, fit$g$type)))
}
set.seed(1)
seconds <- replicate(as.integer(arguments[2]), sum(system.time(suppressWarnings(work()))[1:2]))
cat(median(seconds), "\n")
