# @package _global_
defaults:
  - override /split: holdout

dataset:
  _target_: lae.data.files.File
  path: ??? # a table, a workbook, an array, or a folder of images or Parquet files
  label: null # a column with a name such as label, or one of text classes, is taken by itself
  exclude: [] # columns to leave out
  keep: [] # columns that are features although they look like an id or a label
  header: null # true or false, where the first row could be either
  decimal: null # point or comma, where the numbers could be read both ways
  missing: refuse # or drop (the rows), or median (of the training rows)
  transpose: false # true if the features are in rows
  sheet: null # of a workbook that has several
  array: null # of an .npz or .mat file that has several
  encoding: utf-8 # of a text file

k: 2
