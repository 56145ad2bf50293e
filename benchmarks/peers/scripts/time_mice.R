# Time R's mice, with its default methods, for 20 sets of 10 cycles.
#
#     Rscript time_mice.R DATA.csv REPEATS FACTOR,FACTOR

suppressMessages(library(mice))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1])
factors <- strsplit(arguments[3], ",")[[1]]
data[factors] <- lapply(data[factors], factor)
seconds <- replicate(as.integer(arguments[2]), {
  sum(system.time(mice(data, m = 20, maxit = 10, printFlag = FALSE))[1:2])
})
cat(median(seconds), "\n")
