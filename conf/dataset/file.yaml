# @package _global_
defaults:
  - override /split: holdout

dataset:
  _target_: lae.data.files.File
  path: ??? # a table, an array or a folder of images
  label: null # a column named label, target or class is taken by itself
  exclude: [] # columns to leave out
  keep: [] # columns that are features although they look like an id or a label
  header: null # true or false, where the first row could be either
  decimal: null # point or comma, where the numbers could be read both ways

k: 2
