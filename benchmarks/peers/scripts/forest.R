# grf's causal forest on one thread. Prints its out-of-bag effects, and then its seconds.
#
#     Rscript forest.R DATA.csv

data <- read.csv(commandArgs(trailingOnly = TRUE)[1])
x <- data[grep("^X", names(data))]
seconds <- system.time(fit <- grf::causal_forest(x, data$Y, data$A, num.threads = 1, seed = 1))
cat(fit$predictions, sum(seconds[1:2]), "\n")
